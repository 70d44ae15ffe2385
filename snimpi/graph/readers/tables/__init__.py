"""Graphs from a table of edges and a table of nodes.

Reading has three stages:

1. `opening` makes a `Table` of a file: column names, a sample of rows, and a stream of batches.
   `delimited`, `parquet` and `attribute_lists` each read one kind of file.
2. `edge_table` and `node_table` give each column its role, by flag, by name or by content.
   `edge_checks` and `node_guesses` hold the guesses, and stop where the content is ambiguous.
3. `graph` numbers the nodes (`node_ids`) and streams the edges between them. `numbers` and
   `feature_columns` convert the cells.
"""
