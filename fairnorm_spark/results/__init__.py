"""What an audit produces: the result tables, their schema, the history and exports."""
