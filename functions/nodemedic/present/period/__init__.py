"""How the report reads: in a terminal, in Slack, as CSV and as a web page."""
