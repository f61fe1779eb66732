"""The audit: predictions go in, and a report on what their headline score hides comes out."""
