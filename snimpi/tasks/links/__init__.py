"""Link prediction: held-out edges, the scores of pairs, and ranking."""
