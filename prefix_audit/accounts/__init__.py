"""Where the tokens and the dollars went: buckets, score, findings and the bill."""
