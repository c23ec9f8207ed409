"""Files that earlier releases wrote, a folder for each version of the formats."""
