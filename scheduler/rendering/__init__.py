"""Charts, graph layout and text that the command line and the web pages share."""
