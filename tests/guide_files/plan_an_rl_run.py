SCRIPT = """#!/bin/bash
python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo \\
    data.train_batch_size=128 data.max_prompt_length=1024 data.max_response_length=8192 \\
    actor_rollout_ref.model.path=Qwen/Qwen3-8B actor_rollout_ref.actor.use_kl_loss=True \\
    actor_rollout_ref.actor.ppo_mini_batch_size=32 actor_rollout_ref.actor.use_dynamic_bsz=True \\
    actor_rollout_ref.rollout.name=vllm actor_rollout_ref.rollout.n=8 \\
    trainer.nnodes=2 trainer.total_training_steps=300 "$@"
"""


def write(folder):
    (folder / "run_grpo.sh").write_text(SCRIPT)
