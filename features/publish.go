package features

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming"
)

// PublishTo makes the job keep a copy of its views in Redis, for [OpenRedis] and
// featureserve. Rows are written as they change, whatever the checkpoint interval.
// If Redis loses them, the job writes them all again. Call it before Run.
func PublishTo(job *streaming.Job, redisURL string) {
	serviceOf((*engine.Job)(job)).redisURL = redisURL
}

// connectPublishers takes the views over from whichever process wrote them last.
func (s *service) connectPublishers(run *engine.Run) error {
	client, err := newRedisClient(s.redisURL)
	if err != nil {
		return err
	}
	context.AfterFunc(run.Context(), func() { _ = client.Close() }) // Nothing is buffered.
	for _, v := range s.views {
		v.live.publisher.client = client
	}
	// At a restart, the publishers wait for Redis without holding the job up.
	if !run.Restarted {
		s.epoch = run.Epoch
		if err := checkEviction(run.Context(), client); err != nil {
			return err
		}
		for _, v := range s.views {
			record, _, err := v.live.publisher.read(run.Context())
			if err != nil {
				return err
			}
			s.epoch = max(s.epoch, record.Epoch+1)
		}
	}
	for _, v := range s.views {
		v.live.publisher.epoch = s.epoch
		run.Go(v.live.publisher.publish)
	}
	if run.DropUnclaimed && !run.Restarted {
		return s.withdrawOldViews(run.Context(), client)
	}
	return nil
}

// withdrawOldViews deletes the views that the job has published and no longer has.
func (s *service) withdrawOldViews(ctx context.Context, client *redis.Client) error {
	names, err := client.SMembers(ctx, viewsKey).Result()
	if err != nil {
		return err
	}
	for _, name := range names {
		record, _, err := (&writer{client: client, job: s.job.Name(), view: name}).read(ctx)
		if err != nil || record.Job == "" || slices.ContainsFunc(s.views, func(v *view) bool { return v.name == name }) {
			continue // It is another job's, or still this one's.
		}
		if err := client.Del(ctx, headKey(name), layoutKey(name)).Err(); err != nil {
			return err
		}
		for keys, cursor := []string(nil), uint64(0); ; {
			if keys, cursor, err = client.Scan(ctx, cursor, rowPattern(name), 1000).Result(); err == nil && len(keys) > 0 {
				err = client.Del(ctx, keys...).Err()
			}
			if err != nil {
				return err
			} else if cursor == 0 {
				break
			}
		}
		if _, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
			tx.Del(ctx, writerKey(name))
			return tx.SRem(ctx, viewsKey, name).Err()
		}); err != nil {
			return err
		}
	}
	return nil
}

// finishPublishing waits until Redis has every row, as long as it makes progress.
func (s *service) finishPublishing(run *engine.Run) error {
	const patience, patienceWhenStopping = 30 * time.Second, 3 * time.Second
	for _, v := range s.views {
		v.live.publisher.finishing.Store(true)
		v.live.publisher.signal()
	}
	limit, stopping, progress := patience, run.Stopping, time.Now()
	for _, v := range s.views {
		p := v.live.publisher
		for finished := false; !finished; {
			select {
			case <-p.finished:
				finished = true
			case <-p.wrote:
				progress = time.Now()
			case <-stopping:
				limit, stopping = patienceWhenStopping, nil
			case <-run.Context().Done():
				return context.Cause(run.Context())
			case <-time.After(max(time.Until(progress.Add(limit)), heartbeat)):
				if limit == patienceWhenStopping {
					run.Logger.Warn("Redis lacks some rows, which the next run will write", "view", v.name)
					return nil
				}
				return fmt.Errorf("could not write view %q to Redis for %v; its state is safe, and the next run will publish it", v.name, limit)
			}
		}
	}
	return nil
}
