"""Parse source files, and answer the questions that the rules ask about them."""
