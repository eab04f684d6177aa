"""The networks behind the Entailer and the retriever."""
