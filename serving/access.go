package serving

import (
	"context"
	"crypto/subtle"
	"errors"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// ErrExposed is an address that other machines can reach, with nothing to guard it.
var ErrExposed = errors.New("an address other than loopback needs a token")

// isLoopback trusts no name but localhost, since DNS can change its answer.
func isLoopback(host string) bool {
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// requireToken guards every call but health checks, whose probes carry no headers.
func requireToken(token string) []grpc.ServerOption {
	check := func(ctx context.Context, method string) error {
		if strings.HasPrefix(method, "/grpc.health.v1.Health/") {
			return nil
		}
		for _, header := range metadata.ValueFromIncomingContext(ctx, "authorization") {
			scheme, given, _ := strings.Cut(header, " ")
			if strings.EqualFold(scheme, "bearer") && subtle.ConstantTimeCompare([]byte(given), []byte(token)) == 1 {
				return nil
			}
		}
		return status.Error(codes.Unauthenticated, "the bearer token is missing or wrong")
	}
	return []grpc.ServerOption{
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if err := check(ctx, info.FullMethod); err != nil {
				return nil, err
			}
			return next(ctx, request)
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if err := check(stream.Context(), info.FullMethod); err != nil {
				return err
			}
			return next(server, stream)
		}),
	}
}

// WithToken makes a client send a bearer token, unless token is empty.
func WithToken(token string) grpc.DialOption {
	if token == "" {
		return grpc.EmptyDialOption{}
	}
	return grpc.WithPerRPCCredentials(bearer{"authorization": "Bearer " + token})
}

type bearer map[string]string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return b, nil
}

func (bearer) RequireTransportSecurity() bool { return false }
