<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
<generator>Slipstream</generator>
<title>slipkernels: performance alerts</title>
<id>urn:slipstream:67c5f62d3a70e415</id>
<link href="index.html"/>
<updated>2027-01-04T21:26:36Z</updated>
<author><name>Slipstream</name></author>
</feed>
