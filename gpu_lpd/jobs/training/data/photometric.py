"""Random viewpoints, lighting and camera degradations."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.scenes import Scene
from gpu_lpd.jobs.training.data.synthetic.text import generate_smooth_noise


def sample_viewpoint(rng: Generator) -> np.ndarray:
    """Sample an area-preserving (2, 2) transform: usually mild, sometimes oblique or rotated."""
    amount = rng.choice([0.1, 0.5, 1.2])
    angle, slope, stretch = rng.normal(0, np.multiply(amount, (0.13, 0.12, 0.16)))
    if rng.random() < 0.14:  # oblique view from the side and above
        stretch, slope = rng.uniform(0.1, 0.55), rng.uniform(-0.7, 0.7)
    elif rng.random() < 0.08:  # steep view from above, which shears the characters
        stretch, slope = -rng.uniform(0.05, 0.35), rng.uniform(-0.7, 0.7)
        angle -= np.arctan(slope * np.exp(stretch))
    if rng.random() < 0.12:
        angle = rng.uniform(-np.pi / 2, np.pi / 2)
    elif rng.random() < 0.05:  # image rotated by 90°
        angle += rng.choice([-1, 1]) * np.pi / 2
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return rotation @ np.array([[np.exp(-stretch), 0], [slope, np.exp(stretch)]])


def apply_photometric_augmentation(rng: Generator, scene: Scene) -> Scene:
    """Apply random lighting, blur, tone curve, noise and JPEG compression to a copy of `scene`."""
    plate_size = float(
        np.sqrt(quad_ops.compute_areas(scene.plates[:1]).sum()) or rng.uniform(20, 60)
    )
    image = scene.image.astype(np.float32)
    if rng.random() < 0.16:
        centers = np.vstack([scene.plates[:1, :2], scene.distractors[:, :2]])
        center = rng.choice(centers) if len(centers) else rng.random(2) * scene.size
        image = _add_shadow_or_glare(
            rng, image, center + rng.normal(0, (0.45, 0.25)) * plate_size, plate_size
        )
    if is_night := rng.random() < 0.07:
        image = _simulate_night(
            rng,
            image,
            scene.rasterize(scene.plates),
            scene.rasterize(scene.distractors),
            plate_size,
        )
    image = _blur_or_sharpen(rng, image, plate_size)
    if len(scene.plates) and not is_night and rng.random() < 0.06:
        image = _overexpose_plate(rng, image, scene.rasterize(scene.plates[:1]))
    image = _apply_tone_curve(rng, image)
    if rng.random() < 0.4:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))]
        encoded = cv2.imencode(".jpg", image, quality)[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    return replace(scene, image=image)


def _add_shadow_or_glare(
    rng: Generator, image: np.ndarray, center: np.ndarray, plate_size: float
) -> np.ndarray:
    """Add a shadow edge, a shadow band or a glare spot through `center`."""
    rows, columns = np.ogrid[: len(image), : image.shape[1]]
    x = ((columns - center[0]) / plate_size).astype(np.float32)  # (1, w), in plate sizes
    y = ((rows - center[1]) / plate_size).astype(np.float32)  # (h, 1)
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]) + rng.choice([0, np.pi])
    distance = x * np.float32(np.cos(angle)) + y * np.float32(np.sin(angle))
    if (uniform := rng.random()) < 0.4:
        radius_x, radius_y = rng.uniform(0.15, 0.7), rng.uniform(0.2, 0.7)
        spot = np.exp(-((x / radius_x) ** 2)) * np.exp(-((y / radius_y) ** 2))
        return image + spot * (image * rng.uniform(0, 1.2) + rng.uniform(0, 110))
    if uniform < 0.65:
        distance = rng.uniform(0.1, 0.5) - np.abs(distance)
    shade = (0.5 + distance / rng.uniform(0.03, 0.4)).clip(0, 1)
    return image * (rng.uniform(1, 1.4) - shade * rng.uniform(0.4, 0.85))


def _simulate_night(
    rng: Generator,
    image: np.ndarray,
    plate_mask: np.ndarray,
    distractor_mask: np.ndarray,
    plate_size: float,
) -> np.ndarray:
    """Darken the image, with retroreflective plates that lose contrast and bloom.

    Distractors are lit too but keep their contrast: saturated rectangles are indistinguishable.
    """
    brightest = max(float((image * plate_mask).max()), 40)
    veil = rng.uniform(0, 170)
    reflection = (veil + image * (rng.uniform(210, 310) - veil) / brightest) * plate_mask
    reflection += image * distractor_mask * rng.uniform(0.4, 0.9)
    downscaled = cv2.resize(reflection, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    bloom = cv2.resize(
        cv2.GaussianBlur(downscaled, (0, 0), plate_size * rng.uniform(0.01, 0.1)), image.shape[::-1]
    )
    dark = image * (1 - plate_mask) * (1 - distractor_mask) * np.exp(rng.uniform(-3.5, -0.5))
    return (dark + reflection + bloom * rng.uniform(0, 0.6)).astype(np.float32)


def _overexpose_plate(rng: Generator, image: np.ndarray, plate_mask: np.ndarray) -> np.ndarray:
    """Saturate the plate, as sunlight or a flash does, leaving only the stroke centers."""
    inside = image[plate_mask > 0.5]
    if not inside.size:
        return image
    white = np.percentile(inside, rng.uniform(8, 50))
    return image + image * plate_mask * np.float32(np.clip(255 / (white + 1) - 1, 0, 4))


def _blur_or_sharpen(rng: Generator, image: np.ndarray, plate_size: float) -> np.ndarray:
    """Apply Gaussian blur, motion blur, unsharp masking or nothing, at random."""
    uniform = rng.random()
    if uniform < 0.2:
        sigma_x, sigma_y = rng.uniform(0.3, 0.6 + plate_size / 45, 2)
        return cv2.GaussianBlur(image, (0, 0), sigma_x, sigmaY=sigma_y)
    if uniform < 0.32:
        radius = 1 + int(plate_size * rng.uniform(0, 0.14))
        angle = rng.normal(0, 0.3) if rng.random() < 0.5 else rng.uniform(0, np.pi)
        offset = np.rint(radius * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        motion_kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
        cv2.line(motion_kernel, (radius - offset).tolist(), (radius + offset).tolist(), [1])
        return cv2.filter2D(image, -1, motion_kernel / motion_kernel.sum())
    if uniform < 0.55:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.7, 1.3))
        return image + (image - blurred) * np.float32(rng.uniform(0.3, 1.3))
    return image


def _apply_tone_curve(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Convert float32 intensities to uint8 with a random tone curve, haze and noise."""
    image = image * (
        1 + generate_smooth_noise(rng, image.shape, (3, 3)) * np.float32(rng.uniform(0, 0.15))
    )
    gain = np.exp(rng.uniform(-2.6, -0.5) if rng.random() < 0.15 else rng.normal(0, 0.25))
    curve = 255 * gain * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.3))
    if rng.random() < 0.2:
        curve += (rng.uniform(60, 200) - curve) * rng.uniform(0, 0.6)
    image = cv2.LUT(image.clip(0, 255).astype(np.uint8), curve.astype(np.float32))
    if rng.random() < 0.5:
        image += rng.standard_normal(image.shape, np.float32) * np.float32(rng.exponential(2.2))
    return (image + 0.5).clip(0, 255).astype(np.uint8)
