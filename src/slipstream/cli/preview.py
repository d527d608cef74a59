"""Serve the published site on localhost.

example:
  slipstream preview --port 8000 --browser
"""

import argparse
import contextlib

from .options import ExitCode, add_html_dir_option, create_number_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_html_dir_option(parser)
    text = "the port (default: 8080, or any free one)"
    parser.add_argument("-p", "--port", type=create_number_parser(int, 0, 65535), help=text)
    parser.add_argument("-b", "--browser", action="store_true", help="open a web browser")


def run_command(args: argparse.Namespace) -> ExitCode:
    import webbrowser

    from ..project.config import load_config
    from ..site.server import open_server

    directory = args.html_dir or load_config(args.config).get_directory("html_dir")
    with open_server(directory, args.port) as server, contextlib.suppress(KeyboardInterrupt):
        url = f"http://127.0.0.1:{server.server_port}/"
        print(f"Serving {url} until you press Ctrl-C.", flush=True)
        if args.browser:
            webbrowser.open(url)
        server.serve_forever()
    return ExitCode.SUCCESS
