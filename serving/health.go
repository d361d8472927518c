package serving

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/featurepipe/featurepipe/features"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
)

const (
	probeInterval = 250 * time.Millisecond
	probeTimeout  = 2 * time.Second
)

// reportHealth probes the store once, and tells the health service.
func (s service) reportHealth(ctx context.Context, to *health.Server) {
	state := healthpb.HealthCheckResponse_SERVING
	if s.probe(ctx) != nil {
		state = healthpb.HealthCheckResponse_NOT_SERVING
	}
	to.SetServingStatus("", state)
	to.SetServingStatus(pb.FeatureService_ServiceDesc.ServiceName, state)
}

// probe reads one feature of one key from every view, because a store may know
// its catalogue while it cannot yet answer.
func (s service) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	views, err := s.store.Catalogue(ctx)
	if err != nil {
		return err
	}
	var request features.Request
	for _, view := range views {
		builtIn := slices.IndexFunc(view.Features, func(f features.FeatureInfo) bool { return f.Aggregate != "custom" })
		if builtIn >= 0 {
			request.Queries = append(request.Queries, features.Query{
				View:     view.Name,
				Features: []string{view.Features[builtIn].Name},
				Keys:     []features.Key{slices.Repeat(features.Key{0}, len(view.Key))},
			})
		}
	}
	_, err = s.lookup(ctx, request)
	return err
}
