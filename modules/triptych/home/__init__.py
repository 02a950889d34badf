"""What the owner keeps, in one private folder."""
