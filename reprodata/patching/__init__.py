"""General ways to intercept imports and calls. Nothing here needs numpy or a framework."""
