"""PNA and GIN on the account graph, after IBM's Multi-GNN (Egressy et al., 2024), and their MEGA variants."""
