"""No text or private name gets out."""
