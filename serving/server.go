// Package serving puts a [features.Store] behind gRPC, and reads one from there.
package serving

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"runtime"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/featurepipe/featurepipe/features"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
	"github.com/featurepipe/featurepipe/serving/internal/socket"
)

// DefaultAddr is where a server listens unless told otherwise.
const DefaultAddr = "127.0.0.1:7070"

const (
	defaultGrace = 5 * time.Second
	// Fixed flow-control windows spare each call the pings that gRPC sizes them by.
	streamWindow, connWindow = 4 << 20, 16 << 20
)

// Options configure a [Server]. The zero value serves loopback and sockets only.
type Options struct {
	// Token, if set, is the bearer token that every call but a health check needs.
	Token string
	// Insecure allows any address without a token.
	Insecure bool
	// Grace bounds the wait for calls in flight at shutdown. The default is 5s.
	Grace time.Duration
	// Admin, if set, answers AdminService, behind the same token.
	Admin Admin
}

// A Server holds an address, on which [Server.Serve] answers.
type Server struct {
	listener net.Listener
	addr     string
	options  Options
}

// Listen takes addr, which is HOST:PORT or unix:PATH, or [DefaultAddr] if empty.
// It returns [ErrExposed] for a host other than loopback, unless options has a
// token or is insecure.
func Listen(addr string, options Options) (*Server, error) {
	addr = cmp.Or(addr, DefaultAddr)
	if strings.ContainsFunc(options.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("listen on %s: the token must be printable ASCII, without spaces or line breaks", addr)
	}
	if path, ok := socketPath(addr); ok {
		listener, err := socket.Listen(path)
		if err != nil {
			return nil, err
		}
		return &Server{listener, addr, options}, nil
	}
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: want HOST:PORT or unix:PATH", addr)
	}
	if !isLoopback(host) && options.Token == "" && !options.Insecure {
		return nil, fmt.Errorf("listen on %s: %w", addr, ErrExposed)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	return &Server{listener, listener.Addr().String(), options}, nil
}

// socketPath reads unix:PATH, and the unix:///PATH that other gRPC tools write.
func socketPath(addr string) (string, bool) {
	path, ok := strings.CutPrefix(addr, "unix:")
	return strings.TrimPrefix(path, "//"), ok
}

// Addr is the address to give to [Dial], with the real port if 0 was asked for.
func (s *Server) Addr() string { return s.addr }

// Close gives up the address of a server that will not serve.
func (s *Server) Close() error { return s.listener.Close() }

// Serve answers from store until ctx ends. Then it lets the calls in flight
// finish, for at most Options.Grace, gives up the address and returns nil.
func (s *Server) Serve(ctx context.Context, store features.Store) error {
	grace := cmp.Or(s.options.Grace, defaultGrace)
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(MaxRequestBytes),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.NumStreamWorkers(uint32(4 * runtime.GOMAXPROCS(0))), // reuses grown stacks
		grpc.ConnectionTimeout(defaultGrace),                     // shutdown waits for silent connections
	}
	if s.options.Token != "" {
		options = append(options, requireToken(s.options.Token)...)
	}
	server, service, healthServer := grpc.NewServer(options...), service{store: store}, health.NewServer()
	pb.RegisterFeatureServiceServer(server, service)
	if s.options.Admin != nil {
		pb.RegisterAdminServiceServer(server, adminService{admin: s.options.Admin})
	}
	healthpb.RegisterHealthServer(server, healthServer)
	reflection.Register(server)
	service.reportHealth(ctx, healthServer)

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listener) }()
	probes := time.NewTicker(probeInterval)
	defer probes.Stop()
	for {
		select {
		case <-probes.C:
			service.reportHealth(ctx, healthServer)
		case err := <-failed:
			server.Stop()
			return err
		case <-ctx.Done():
			healthServer.Shutdown()
			stop(server, grace)
			<-failed // the listener is closed by now, even if serving had not begun
			return nil
		}
	}
}

func stop(server *grpc.Server, grace time.Duration) {
	drained := make(chan struct{})
	go func() {
		server.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(grace):
		server.Stop()
	}
}
