"""Study directories: params, creation, time budget and execution."""
