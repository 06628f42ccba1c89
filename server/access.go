package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"rcuda/proto/authority"
	"rcuda/server/metrics"
	"rcuda/server/tenant"
)

// tally counts what each holder has, such as an address's handshakes or a tenant's sessions.
type tally struct {
	mu   sync.Mutex
	held map[string]int
}

// take returns nil if the holder has limit already. A limit of zero is none. Only the first release counts.
func (t *tally) take(holder string, limit int) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if limit > 0 && t.held[holder] >= limit {
		return nil
	}
	if t.held == nil {
		t.held = map[string]int{}
	}
	t.held[holder]++
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.held[holder]--; t.held[holder] == 0 {
			delete(t.held, holder)
		}
	})
}

// machine names where a connection comes from. One IPv6 machine can have a whole /64.
func machine(client net.Addr) string {
	ip := client.(*net.TCPAddr).IP
	if ip.To4() == nil {
		ip = ip.Mask(net.CIDRMask(64, 128))
	}
	return ip.String()
}

// admit counts a new connection among those that have not finished their handshake.
func (s *supervisor) admit(conn net.Conn) (settled func(), err error) {
	release := s.strangers.take(machine(conn.RemoteAddr()), s.Limits.PendingPerAddress)
	if release == nil {
		return nil, fmt.Errorf("%d other connections from this address have not finished their handshake", s.Limits.PendingPerAddress)
	}
	if !s.pending.take() {
		release()
		return nil, fmt.Errorf("%d other connections have not finished their handshake", s.Limits.Pending)
	}
	return sync.OnceFunc(func() { release(); s.pending.release() }), nil
}

// EnvTenant tells a worker whose session it serves.
const EnvTenant = "RCUDA_WORKER_TENANT"

func withTenant(worker *exec.Cmd, who tenant.Identity) *exec.Cmd {
	worker.Env = append(worker.Environ(), EnvTenant+"="+who.Name)
	return worker
}

// reviewInterval is how soon revocation and expiry reach running sessions.
const reviewInterval = time.Second

// grants are the credentials behind the running sessions.
type grants struct {
	mu   sync.Mutex
	live map[*authority.Grant]func(reason error)
}

// whileGranted calls end if the peer's credential is revoked or expires before forget is called.
func (s *supervisor) whileGranted(p *peer, end func(reason error)) (forget func()) {
	g := &s.grants
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.live == nil {
		g.live = map[*authority.Grant]func(error){}
	}
	g.live[&p.grant] = end
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.live, &p.grant)
	}
}

func (s *supervisor) reviewGrants(ctx context.Context) {
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for complaint := ""; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
		if err := s.Keys.Refresh(); err == nil {
			complaint = ""
		} else if err.Error() != complaint {
			complaint = err.Error()
			s.Log.Error("refusing every token until the list of revoked ones can be read", zap.Error(err))
		}
		s.grants.mu.Lock()
		for grant, end := range s.grants.live {
			if reason := s.Keys.Holds(*grant); reason != nil {
				delete(s.grants.live, grant)
				go end(reason)
			}
		}
		s.grants.mu.Unlock()
	}
}

// controlAccess gives each gRPC handler its caller's identity, and turns away those who have none.
func (s *supervisor) controlAccess() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(identified{insecure.NewCredentials()}),
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			ctx, err := s.caller(ctx, info.FullMethod)
			if err != nil {
				return nil, err
			}
			return handle(ctx, request)
		}),
		grpc.ChainStreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			ctx, err := s.caller(stream.Context(), info.FullMethod)
			if err != nil {
				return err
			}
			return handle(service, callerStream{stream, ctx})
		}),
	}
}

// caller lets anyone ask for the server's health, as load balancers do.
func (s *supervisor) caller(ctx context.Context, method string) (context.Context, error) {
	from, _ := grpcpeer.FromContext(ctx)
	p := from.AuthInfo.(peerInfo).peer
	err := p.denied
	if err == nil && s.Keys != nil {
		_ = s.Keys.Refresh() // reviewGrants reports a failure
		err = s.Keys.Holds(p.grant)
	}
	switch {
	case err == nil:
		return tenant.With(ctx, p.who), nil
	case strings.HasPrefix(method, "/"+grpc_health_v1.Health_ServiceDesc.ServiceName+"/"):
		return ctx, nil
	}
	s.refusals.Count(metrics.BadCredential.Mark(err))
	return nil, status.Error(codes.Unauthenticated, err.Error())
}

// identified passes on what identify has found. TLS is below what gRPC sees.
type identified struct {
	credentials.TransportCredentials
}

func (identified) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	c, ok := conn.(*controlConn)
	if !ok {
		return nil, nil, errors.New("not one of the supervisor's connections")
	}
	return conn, peerInfo{c.peer}, nil
}

type peerInfo struct{ peer *peer }

func (peerInfo) AuthType() string { return "rcuda" }

type callerStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s callerStream) Context() context.Context { return s.ctx }
