"""The works that a report asks its readers to cite."""

import re
from collections.abc import Mapping

from amlbase.scoring.published import AMLWORLD_DATASETS

CITATIONS = {
    "amlworld": "Altman et al. Realistic Synthetic Financial Transactions for Anti-Money Laundering Models. "
    "NeurIPS 2023. arXiv:2306.16424",
    "compact": "Nitarach et al. AMLworld-Compact: Importance-Weighted Downsampling for LLM Evaluation and Error "
    "Diagnosis. 2026. arXiv:2610.13627",
    "gfp": "Blanuša et al. Graph Feature Preprocessor: Real-time Subgraph-based Feature Extraction for Financial Crime "
    "Detection. ICAIF 2024. arXiv:2402.08593",
    "lightgbm": "Ke et al. LightGBM: A Highly Efficient Gradient Boosting Decision Tree. NeurIPS 2017",
    "xgboost": "Chen and Guestrin. XGBoost: A Scalable Tree Boosting System. KDD 2016. arXiv:1603.02754",
    "scikit-learn": "Pedregosa et al. Scikit-learn: Machine Learning in Python. JMLR 2011",
    "gin": "Xu et al. How Powerful are Graph Neural Networks? ICLR 2019. arXiv:1810.00826",
    "pna": "Corso et al. Principal Neighbourhood Aggregation for Graph Nets. NeurIPS 2020. arXiv:2004.05718",
    "multi-gnn": "Egressy et al. Provably Powerful Graph Neural Networks for Directed Multigraphs. AAAI 2024. "
    "arXiv:2306.11586",
    "mega": "Bilgi and Atasu. MEGA: Message Passing Neural Networks for Multigraphs with EdGe Attributes. TMLR 2026. "
    "arXiv:2412.00241",
    "fraudgt": "Lin et al. FraudGT: A Simple, Effective, and Efficient Graph Transformer for Financial Fraud "
    "Detection. ICAIF 2024. doi:10.1145/3677052.3698648",
    "gcpal": "Lu and Wang. Graph Contrastive Pre-training for Anti-money Laundering. International Journal of "
    "Computational Intelligence Systems, 2024. doi:10.1007/s44196-024-00720-4",
}
CITATION_ALIASES = {"multi": "multi-gnn", "stacked": "xgboost"}  # for words in a model's name that are not keys


def collect_citations(dataset: str, citations_by_model: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return each reference to cite, with the dataset or the models that it applies to.

    `citations_by_model` maps a model's name to keys of `CITATIONS` or to full references. Keys that occur as words in
    the name are added.
    """
    subjects_by_key = {"amlworld": [dataset]} if dataset in AMLWORLD_DATASETS else {}
    for model, explicit_keys in citations_by_model.items():
        words = (CITATION_ALIASES.get(word, word) for word in re.split(r"\W+", model.lower()))
        for key in dict.fromkeys([*explicit_keys, *(word for word in words if word in CITATIONS)]):
            subjects_by_key.setdefault(key, []).append(model)
    subjects_by_key.setdefault("compact", []).append("the coreset and the export's layout")
    return {CITATIONS.get(key, key): subjects for key, subjects in subjects_by_key.items()}
