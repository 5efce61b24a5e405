# yaml-language-server: $schema=../../.cairn/schemas/release.json
# The directory name is the default release name and namespace.
# For a chart from a Helm repository, set chart to its name, repo to the URL, and an exact version.
chart: /charts/app
needs: [priorities]
