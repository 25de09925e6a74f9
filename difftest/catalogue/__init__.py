"""The known causes of findings in real runtimes. Each has its smallest model in models/findings."""
