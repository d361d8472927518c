package serving

import (
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/featurepipe/featurepipe/features"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
)

func encodeView(view features.ViewInfo) *pb.View {
	out := &pb.View{Name: view.Name, Job: view.Job}
	for _, column := range view.Key {
		out.Key = append(out.Key, &pb.KeyPart{Name: column.Name, Type: column.Type})
	}
	for _, f := range view.Features {
		feature := &pb.Feature{
			Name: f.Name, Aggregate: f.Aggregate, Type: f.Type, Version: int64(f.Version),
			Window: durationpb.New(f.Window), Hop: durationpb.New(f.Hop),
		}
		if !f.Since.IsZero() {
			feature.Since = timestamppb.New(f.Since)
		}
		out.Features = append(out.Features, feature)
	}
	return out
}

func decodeView(in *pb.View) features.ViewInfo {
	view := features.ViewInfo{Name: in.Name, Job: in.Job}
	for _, part := range in.Key {
		view.Key = append(view.Key, features.Column{Name: part.Name, Type: part.Type})
	}
	for _, f := range in.Features {
		feature := features.FeatureInfo{
			Name: f.Name, Aggregate: f.Aggregate, Type: f.Type, Version: int(f.Version),
			Window: f.Window.AsDuration(), Hop: f.Hop.AsDuration(),
		}
		if f.Since != nil {
			feature.Since = f.Since.AsTime()
		}
		view.Features = append(view.Features, feature)
	}
	return view
}
