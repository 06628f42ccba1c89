package authority

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"rcuda/proto/credential"
	"rcuda/proto/textfile"
)

// Verifier is a server's keys, and its judgement of clients' credentials.
type Verifier struct {
	TLS *tls.Config // it asks for a certificate and leaves that to Verify, so that a refusal can say why

	dir   string
	roots *x509.CertPool

	mu      sync.Mutex
	revoked map[string]bool
	listed  fs.FileInfo // the file that revoked came from
}

// Grant is a credential that was good when it was presented.
type Grant struct {
	credential.Claims
	ID      string
	Expires time.Time
}

// Load reads a server's keys from dir.
func Load(dir string) (*Verifier, error) {
	keyPath := filepath.Join(dir, serverKey)
	own, err := tls.LoadX509KeyPair(filepath.Join(dir, serverFile), keyPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf(`%s lacks %s or %s; make them with "rcuda keys init"`, dir, serverFile, serverKey)
	}
	if err != nil {
		return nil, fmt.Errorf("the server's key in %s: %w", dir, err)
	}
	for _, path := range []string{keyPath, filepath.Join(dir, authorityKey)} {
		if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o007 != 0 {
			return nil, fmt.Errorf("%s is open to every user; chmod 600 it", path)
		}
	}
	authorities, err := readCertificates(filepath.Join(dir, AuthorityFile))
	if err != nil {
		return nil, err
	}
	v := &Verifier{dir: dir, roots: x509.NewCertPool()}
	options := x509.VerifyOptions{DNSName: credential.ServerName, Roots: v.roots, Intermediates: pool(own.Certificate[1:])}
	for _, a := range authorities { // a token has only the fingerprint
		v.roots.AddCert(a)
		own.Certificate = append(own.Certificate, a.Raw)
	}
	if _, err := own.Leaf.Verify(options); err != nil {
		return nil, fmt.Errorf("clients would not accept %s: %w", filepath.Join(dir, serverFile), err)
	}
	v.TLS = &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{own}, ClientAuth: tls.RequestClientCert,
		NextProtos: []string{credential.DataProtocol, credential.ControlProtocol},
	}
	return v, v.Refresh()
}

func pool(chain [][]byte) *x509.CertPool {
	p := x509.NewCertPool()
	for _, der := range chain {
		if c, err := x509.ParseCertificate(der); err == nil {
			p.AddCert(c)
		}
	}
	return p
}

func readCertificates(path string) (list []*x509.Certificate, err error) {
	text, err := textfile.Read(path, credential.MaxBytes)
	if err == nil {
		list, err = credential.Certificates([]byte(text))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return list, nil
}

// Refresh reads the list of revoked credentials if it has changed. After an error, the last good list stands.
func (v *Verifier) Refresh() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	info, err := os.Stat(filepath.Join(v.dir, RevokedFile))
	if err != nil {
		return err
	}
	if old := v.listed; old != nil && os.SameFile(old, info) && old.Size() == info.Size() && old.ModTime().Equal(info.ModTime()) {
		return nil
	}
	revoked, err := Revoked(v.dir)
	if err == nil {
		v.revoked, v.listed = revoked, info
	}
	return err
}

// ErrNoCredential is the answer to a client that shows none.
var ErrNoCredential = errors.New(`the server needs a token: set RCUDA_TOKEN or use --token-file (its operator makes one with "rcuda token issue")`)

// Verify judges the certificates of a finished handshake. An error is fit to show the client.
func (v *Verifier) Verify(chain []*x509.Certificate) (Grant, error) {
	if len(chain) == 0 {
		return Grant{}, ErrNoCredential
	}
	leaf := chain[0]
	grant := Grant{ID: credential.ID(leaf), Expires: leaf.NotAfter}
	if v.Refresh() != nil {
		return Grant{}, errors.New("the server cannot read its list of revoked tokens; its log says why")
	}
	if err := v.Holds(grant); err != nil {
		return Grant{}, err
	}
	options := x509.VerifyOptions{Roots: v.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	_, err := leaf.Verify(options)
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return Grant{}, errors.New("the token is not from this server's authority")
	}
	if err == nil {
		grant.Claims, err = credential.ClaimsOf(leaf)
	}
	if err != nil {
		return Grant{}, fmt.Errorf("the token is not valid: %w", err)
	}
	return grant, nil
}

// LapsedError is the error of a credential that will never be good again.
type LapsedError struct{ error }

// Holds reports whether a grant has expired or, as of the last Refresh, been revoked.
func (v *Verifier) Holds(g Grant) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.revoked[g.ID]:
		return LapsedError{fmt.Errorf("the token %.64s has been revoked", g.ID)}
	case time.Now().After(g.Expires):
		return LapsedError{fmt.Errorf("the token %.64s expired at %s", g.ID, g.Expires.UTC().Format(time.RFC3339))}
	}
	return nil
}
