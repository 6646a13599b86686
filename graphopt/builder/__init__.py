"""The builder that makes nodes for rules and for operators' expansions."""
