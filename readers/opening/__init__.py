"""From a name to contents: paths, detection, shards, diagnosis and plugins."""
