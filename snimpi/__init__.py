"""Full-graph GNN training over MPI and NCCL that forecasts the halo instead of fetching it."""
