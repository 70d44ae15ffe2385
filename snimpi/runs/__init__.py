"""What a run stores: its folder, its records, its weights and its trace."""
