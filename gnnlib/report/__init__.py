"""Tables, plots and reports: numbers go in, and nothing here trains."""
