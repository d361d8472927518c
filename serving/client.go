package serving

import (
	"context"
	"math"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/featurepipe/featurepipe/features"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
	"github.com/featurepipe/featurepipe/serving/internal/socket"
)

// A Client is a [features.Store] that asks a server. Its errors match the store's
// kinds with errors.Is; a server that is down is [features.ErrUnavailable].
type Client struct {
	conn    *grpc.ClientConn
	service pb.FeatureServiceClient
	admin   pb.AdminServiceClient
}

// Dial returns a client of the server at HOST:PORT or unix:PATH. It connects when
// first used, and again as needed, in plain text unless options say otherwise.
func Dial(addr string, options ...grpc.DialOption) (*Client, error) {
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		// By default gRPC would take up to two minutes to notice a restarted server.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
	if path, ok := socketPath(addr); ok {
		addr = "passthrough:///localhost"
		defaults = append(defaults, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return socket.Dial(ctx, path)
		}))
	}
	conn, err := grpc.NewClient(addr, append(defaults, options...)...)
	if err != nil {
		return nil, err
	}
	return &Client{conn, pb.NewFeatureServiceClient(conn), pb.NewAdminServiceClient(conn)}, nil
}

// Close ends the connection, and any calls in flight.
func (c *Client) Close() error { return c.conn.Close() }

// Catalogue implements [features.Store].
func (c *Client) Catalogue(ctx context.Context) ([]features.ViewInfo, error) {
	response, err := c.service.Catalogue(ctx, &pb.CatalogueRequest{})
	if err != nil {
		return nil, decodeError(err)
	}
	views := make([]features.ViewInfo, len(response.Views))
	for i, view := range response.Views {
		views[i] = decodeView(view)
	}
	return views, nil
}

// Lookup implements [features.Store].
func (c *Client) Lookup(ctx context.Context, request features.Request) ([]features.Result, error) {
	encoded, err := encodeRequest(request)
	if err != nil {
		return nil, err
	}
	response, err := c.service.Lookup(ctx, encoded)
	if err != nil {
		return nil, decodeError(err)
	}
	if len(response.Results) != len(request.Queries) {
		return nil, errMalformed
	}
	results := make([]features.Result, len(response.Results))
	for i, result := range response.Results {
		if results[i], err = decodeResult(result, len(request.Queries[i].Keys)); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// Listening reports whether a server is on the unix socket at path. It tells a
// server that is gone from one whose store is unavailable.
func Listening(path string) (bool, error) { return socket.Listening(path) }
