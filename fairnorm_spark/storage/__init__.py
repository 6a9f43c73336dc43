"""Where things are kept: paths and URIs, scratch folders, output folders and Arrow files."""
