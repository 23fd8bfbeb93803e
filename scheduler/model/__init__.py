"""Plain data that the other packages share: definitions, stored records and attempt results."""
