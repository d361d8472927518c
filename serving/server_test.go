package serving

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/featurepipe/featurepipe/features"
)

var catalogue = []features.ViewInfo{{
	Name: "probed", Job: "j",
	Key: []features.Column{{Name: "id", Type: "uint64"}, {Name: "shop", Type: "string"}},
	Features: []features.FeatureInfo{
		{Name: "mine", Aggregate: "custom", Type: "[]string"},
		{Name: "n_1h", Aggregate: "count", Type: "int64", Window: time.Hour, Hop: time.Minute, Version: 2, Since: noon},
	},
}}

type fakeStore func(context.Context, features.Request) ([]features.Result, error)

func (fakeStore) Catalogue(context.Context) ([]features.ViewInfo, error) { return catalogue, nil }

func (f fakeStore) Lookup(ctx context.Context, request features.Request) ([]features.Result, error) {
	return f(ctx, request)
}

// blocking passes each call's context to the test, and waits for release. Health
// probes go straight through.
func blocking(calls chan<- context.Context, release <-chan struct{}) fakeStore {
	return func(ctx context.Context, request features.Request) ([]features.Result, error) {
		if request.Queries[0].View != "probed" {
			calls <- ctx
			<-release
		}
		return blank(ctx, request)
	}
}

type running struct {
	addr string
	stop func()
}

func serve(t testing.TB, store fakeStore, options Options) running {
	return serveAt(t, "127.0.0.1:0", store, options)
}

func serveAt(t testing.TB, addr string, store fakeStore, options Options) running {
	server, err := Listen(addr, options)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, store) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return running{server.Addr(), stop}
}

func connect(t testing.TB, server running, options ...grpc.DialOption) *Client {
	client, err := Dial(server.addr, options...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func lookupAsync(ctx context.Context, client *Client) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := client.Lookup(ctx, ask())
		done <- err
	}()
	return done
}

func listServices(t *testing.T, client *Client) (string, error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := reflectionpb.NewServerReflectionClient(client.conn).ServerReflectionInfo(ctx)
	require.NoError(t, err)
	// Recv reports why a send failed.
	_ = stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
	response, err := stream.Recv()
	return response.String(), err
}

func TestHealthFollowsTheStore(t *testing.T) {
	var up atomic.Bool
	server := serve(t, func(ctx context.Context, request features.Request) ([]features.Result, error) {
		if request.Queries[0].Features[0] == "mine" {
			return nil, features.ErrNeedsCode
		}
		if !up.Load() {
			return nil, features.ErrUnavailable
		}
		return blank(ctx, request)
	}, Options{})
	watch, err := healthpb.NewHealthClient(connect(t, server).conn).Watch(t.Context(),
		&healthpb.HealthCheckRequest{Service: "featurepipe.v1.FeatureService"})
	require.NoError(t, err)
	for _, want := range []string{"NOT_SERVING", "SERVING", "NOT_SERVING"} {
		response, err := watch.Recv()
		require.NoError(t, err)
		require.Equal(t, want, response.Status.String())
		up.Store(!up.Load())
	}
}

func TestTokenGuardsAllButHealth(t *testing.T) {
	server := serve(t, blank, Options{Token: "sesame"})
	for token, want := range map[string]codes.Code{"": codes.Unauthenticated, "sesam": codes.Unauthenticated, "sesame": codes.OK} {
		client := connect(t, server, WithToken(token))
		_, err := client.Lookup(t.Context(), ask())
		require.Equal(t, want, status.Code(err))
		_, err = client.Catalogue(t.Context())
		require.Equal(t, want, status.Code(err))
		services, err := listServices(t, client)
		require.Equal(t, want, status.Code(err))
		if want == codes.OK {
			require.Contains(t, services, "featurepipe.v1.FeatureService")
		}
		health, err := healthpb.NewHealthClient(client.conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		require.NoError(t, err)
		require.Equal(t, healthpb.HealthCheckResponse_SERVING, health.Status)
	}
	_, err := Listen("127.0.0.1:0", Options{Token: "sesame\n"})
	require.ErrorContains(t, err, "line breaks")
	require.NotContains(t, err.Error(), "sesame")
}

// The port does not exist, so nothing is bound even when the guard lets it pass.
func TestOtherAddressesNeedATokenOrInsecure(t *testing.T) {
	for host, exposed := range map[string]bool{
		"": true, "0.0.0.0": true, "[::]": true, "192.0.2.1": true,
		"127.0.0.1": false, "[::1]": false, "localhost": false,
	} {
		for _, options := range []Options{{}, {Token: "sesame"}, {Insecure: true}} {
			_, err := Listen(host+":99999", options)
			if exposed && options == (Options{}) {
				require.ErrorIs(t, err, ErrExposed, host)
			} else {
				require.ErrorContains(t, err, "invalid port", host)
			}
		}
	}
	require.False(t, isLoopback("localhost.example"))
}

func TestDeadlineAndCancellationReachTheStore(t *testing.T) {
	calls, release := make(chan context.Context), make(chan struct{})
	defer close(release)
	client := connect(t, serve(t, blocking(calls, release), Options{}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	done := lookupAsync(ctx, client)
	call := <-calls
	deadline, _ := call.Deadline()
	require.WithinDuration(t, time.Now().Add(time.Hour), deadline, time.Minute)
	cancel()
	<-call.Done()
	require.ErrorIs(t, <-done, context.Canceled)

	ctx, cancel = context.WithTimeout(t.Context(), 0)
	defer cancel()
	require.ErrorIs(t, <-lookupAsync(ctx, client), context.DeadlineExceeded)
}

func TestShutdownFinishesCallsInFlight(t *testing.T) {
	calls, release := make(chan context.Context), make(chan struct{})
	server := serve(t, blocking(calls, release), Options{Grace: time.Hour})
	client := connect(t, server)
	done := lookupAsync(t.Context(), client)
	<-calls
	go server.stop()
	require.Eventually(t, func() bool {
		_, err := client.Catalogue(t.Context())
		return err != nil
	}, time.Minute, time.Millisecond)
	close(release)
	require.NoError(t, <-done)
}

func TestShutdownIsBounded(t *testing.T) {
	calls, release := make(chan context.Context), make(chan struct{})
	defer close(release)
	server := serve(t, blocking(calls, release), Options{Grace: time.Millisecond})
	done := lookupAsync(t.Context(), connect(t, server))
	<-calls
	server.stop()
	require.ErrorIs(t, <-done, features.ErrUnavailable)
}

func TestClientOutlivesItsServer(t *testing.T) {
	addr := "unix:" + filepath.Join(t.TempDir(), "50% of a, b.sock")
	client := connect(t, running{addr: addr})
	for range 2 {
		require.ErrorIs(t, <-lookupAsync(t.Context(), client), features.ErrUnavailable)
		server := serveAt(t, addr, blank, Options{})
		require.Eventually(t, func() bool { return <-lookupAsync(t.Context(), client) == nil }, time.Minute, time.Millisecond)
		server.stop()
	}
}
