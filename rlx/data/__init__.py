"""`readers` parse files, `ingest` checks them into one `Dataset`, and `batches` turns its rows into tensors."""
