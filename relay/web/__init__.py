"""The web page, the metrics and products over HTTP."""
