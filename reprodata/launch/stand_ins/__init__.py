"""What the frameworks' plugins share: the stand-in behind a DataLoader, and the fallback to the stock loader."""
