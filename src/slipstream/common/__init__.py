"""Code that every layer uses: case names, errors, files, masking, logging and text formatting."""
