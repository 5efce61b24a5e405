package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

// Files in the cluster's directory.
const (
	caFile                = "ca.crt"
	servingCertFile       = "serving.crt"
	servingKeyFile        = "serving.key"
	serviceAccountKeyFile = "service-accounts.key"
)

// ServingCert returns a server certificate for localhost and Options.Bind, and the certificate of its CA. A webhook
// can serve with cert and use caPEM as its caBundle.
func (c *Cluster) ServingCert() (cert tls.Certificate, caPEM []byte) {
	return c.servingCert, c.ca.certPEM
}

// WriteKubeconfig writes a kubeconfig with admin permissions for user, and returns its path. The audit log attributes
// its requests to user.
func (c *Cluster) WriteKubeconfig(user string) (path string, err error) {
	if user == "" {
		return "", errors.New("write kubeconfig: user must not be empty")
	}
	cert, key, err := c.ca.issueCertificate(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: []string{"system:masters"}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp(c.Dir, "kubeconfig-")
	if err != nil {
		return "", err
	}
	if err := file.Close(); err != nil {
		return "", err
	}
	const name = "cairn-local"
	server := "https://" + net.JoinHostPort(c.opts.Bind, c.apiPort)
	return file.Name(), clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: server, CertificateAuthorityData: c.ca.certPEM},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: cert, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, file.Name())
}

// writeCredentials generates the CA, the API server's keys and the kubeconfigs of admin and systemUser.
func (c *Cluster) writeCredentials() (err error) {
	if c.ca, err = newCertificateAuthority(); err != nil {
		return err
	}
	cert, key, err := c.ca.issueCertificate(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{"localhost", "kubernetes.default.svc"},
		IPAddresses: []net.IP{
			net.ParseIP(loopback), net.IPv6loopback, net.ParseIP(c.opts.Bind), net.ParseIP(apiServiceIP),
		},
	})
	if err != nil {
		return err
	}
	if c.servingCert, err = tls.X509KeyPair(cert, key); err != nil {
		return err
	}
	serviceAccountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	files := map[string][]byte{
		caFile:                c.ca.certPEM,
		servingCertFile:       cert,
		servingKeyFile:        key,
		serviceAccountKeyFile: serviceAccountKey,
	}
	for name, data := range files {
		if err := os.WriteFile(c.getPath(name), data, 0o600); err != nil {
			return err
		}
	}

	c.Kubeconfig = c.getPath("kubeconfig")
	c.SystemKubeconfig = c.getPath("system.kubeconfig")
	if c.Config, err = c.createUserConfig("admin", c.Kubeconfig); err != nil {
		return err
	}
	systemConfig, err := c.createUserConfig(systemUser, c.SystemKubeconfig)
	if err != nil {
		return err
	}
	c.systemClient, err = kubernetes.NewForConfig(systemConfig)
	return err
}

// createUserConfig writes a kubeconfig for user to kubeconfigPath, and returns its client configuration.
func (c *Cluster) createUserConfig(user, kubeconfigPath string) (*rest.Config, error) {
	tempPath, err := c.WriteKubeconfig(user)
	if err != nil {
		return nil, err
	}
	if err := os.Rename(tempPath, kubeconfigPath); err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfigPath)
	if err != nil {
		return nil, err
	}
	config.QPS = -1 // A negative value disables the rate limiter.
	return config, nil
}

// certificateAuthority is a CA whose private key is kept only in memory.
type certificateAuthority struct {
	cert    *x509.Certificate
	key     *ecdsa.PrivateKey
	certPEM []byte
}

func newCertificateAuthority() (*certificateAuthority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	ca := &certificateAuthority{key: key, cert: &x509.Certificate{
		Subject:               pkix.Name{CommonName: "cairn-local-ca"},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}}
	ca.certPEM, err = ca.signCertificate(ca.cert, key)
	return ca, err
}

// issueCertificate generates a key and signs a certificate for it from template. It returns both as PEM.
func (a *certificateAuthority) issueCertificate(template *x509.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	if certPEM, err = a.signCertificate(template, key); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}

func (a *certificateAuthority) signCertificate(template *x509.Certificate, key *ecdsa.PrivateKey) ([]byte, error) {
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().AddDate(1, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
