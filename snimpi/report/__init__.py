"""What is made of finished work: replays of traces, plots and the HTML report."""
