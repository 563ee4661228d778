"""RefineDet's operators: batched HybridBlocks made only of MXNet's built-in operators."""
