apiVersion: v2
name: app
description: A web server with one page.
version: 0.1.0
