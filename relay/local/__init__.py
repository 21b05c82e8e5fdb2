"""What any process at a site uses to reach its queue and its daemon."""
