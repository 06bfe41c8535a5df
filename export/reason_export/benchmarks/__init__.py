"""Stock runtimes that `reason-bench` compares with the SDK."""
