"""From fingerprints to answers: threads, verdicts, costs, scores, what-ifs, diffs and the gate."""
