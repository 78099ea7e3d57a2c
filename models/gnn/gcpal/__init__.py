"""GCPAL (Lu and Wang, 2024): a GIN on the line graph of transactions, with contrastive pre-training."""
