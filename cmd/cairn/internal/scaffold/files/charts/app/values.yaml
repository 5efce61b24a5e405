image: nginxinc/nginx-unprivileged:1.28-alpine
replicas: 1
priorityClassName: ""
page: Hello
