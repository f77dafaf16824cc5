"""report.html: one file, with no script and no link, that says how a run went."""
