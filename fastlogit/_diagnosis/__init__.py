"""Why a problem has no single finite optimum: aliased columns, and separated classes."""
