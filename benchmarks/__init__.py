"""Speed measurements of dwconv beside other runtimes. Run them from the root of the checkout."""
