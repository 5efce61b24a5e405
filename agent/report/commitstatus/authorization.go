package commitstatus

import (
	"context"
	"encoding/base64"

	"cairn.dev/cairn/agent/secret/credentials"
)

// tokenFlag is the flag that specifies the token file. Error messages include it.
const tokenFlag = "--forge-token-file"

// getAuthorization returns the value of the Authorization header.
func (f *Forge) getAuthorization(ctx context.Context) (string, error) {
	text, err := credentials.ReadText(tokenFlag, f.tokenFile)
	if err != nil {
		return "", err
	}
	if containsPrivateKey(text) {
		token, err := f.getInstallationToken(ctx, string(text))
		return "Bearer " + token, err
	}
	token, err := credentials.ParseToken(tokenFlag, f.tokenFile, text)
	if err != nil {
		return "", err
	}
	// git uses basic authentication with the same file, but two APIs do not accept it: GitLab's, and Bitbucket's for an
	// access token. Such a token has the user name x-token-auth.
	usesBasicAuth := token.User != "" && f.location.kind.name != "gitlab" && token.User != "x-token-auth"
	switch {
	case usesBasicAuth || f.location.kind.name == "azure":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(token.User+":"+token.Secret)), nil
	case f.location.kind.name == "gitea":
		return "token " + token.Secret, nil
	}
	return "Bearer " + token.Secret, nil
}
