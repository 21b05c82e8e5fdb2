"""What a site can tell of itself and its network, for the commands and the web page to render."""
