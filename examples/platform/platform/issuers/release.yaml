namespace: cert-manager
needs: [cert-manager] # cert-manager's admission webhook validates each issuer
